//! Where the hub, the cache and other programs' stores are, by the environment variables that those programs read.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, fs};

use crate::Error;

/// Where Ollama keeps its models when it runs as a service on Linux.
const OLLAMA_SERVICE_STORES: [&str; 3] =
    ["/usr/share/ollama/.ollama/models", "/var/lib/ollama/.ollama/models", "/var/snap/ollama/common/models"];

/// How to reach a hub and where to keep its files.
#[derive(Clone)]
pub struct Settings {
    /// The folder that holds `models--owner--name`.
    pub cache: PathBuf,
    /// The hub's base URL.
    pub endpoint: String,
    /// The access token, which is sent to the endpoint's host and to no other.
    pub token: Option<String>,
    /// Never use the network.
    pub offline: bool,
    /// Go through the proxy that `HTTPS_PROXY` and its kin name.
    pub use_proxy: bool,
    /// How long a connection may stay silent.
    pub stall_timeout: Duration,
    /// The base URL of Ollama's library.
    pub library: String,
    /// The folder for the models that ingle downloads from Ollama's library.
    pub library_cache: PathBuf,
    /// Ollama's own stores, which need not exist.
    pub ollama_stores: Vec<PathBuf>,
    /// LM Studio's folders of models, which need not exist.
    pub lm_studio_folders: Vec<PathBuf>,
}

impl Settings {
    /// The public hub, reached directly and without a token.
    pub fn new(cache: impl Into<PathBuf>) -> Self {
        let cache = cache.into();
        Self {
            library: "https://registry.ollama.ai".to_owned(),
            library_cache: library_cache(cache.with_file_name("assets")),
            ollama_stores: Vec::new(),
            lm_studio_folders: Vec::new(),
            cache,
            endpoint: "https://huggingface.co".to_owned(),
            token: None,
            offline: false,
            use_proxy: false,
            stall_timeout: Duration::from_secs(30),
        }
    }

    /// The settings that the environment asks for. An empty variable counts as unset.
    pub fn from_env() -> Result<Self, Error> {
        Self::from_variables(|name| env::var_os(name), env::home_dir())
    }

    fn from_variables(lookup: impl Fn(&str) -> Option<OsString>, user_home: Option<PathBuf>) -> Result<Self, Error> {
        let variable = |name| lookup(name).filter(|value| !value.is_empty());
        let text = |name| variable(name).map(|value| value.to_string_lossy().trim().to_owned());
        let path = |name| {
            let path = PathBuf::from(variable(name)?);
            match (path.strip_prefix("~"), &user_home) {
                (Ok(rest), Some(user_home)) => Some(user_home.join(rest)),
                _ => Some(path),
            }
        };

        let caches = path("XDG_CACHE_HOME").or_else(|| Some(user_home.as_ref()?.join(".cache")));
        let home = path("HF_HOME").or_else(|| Some(caches?.join("huggingface")));
        let in_home = |name| Some(home.as_ref()?.join(name));
        let cache = path("HF_HUB_CACHE").or_else(|| path("HUGGINGFACE_HUB_CACHE")).or_else(|| in_home("hub"));
        let saved_token = || fs::read_to_string(path("HF_TOKEN_PATH").or_else(|| in_home("token"))?).ok();
        let token = text("HF_TOKEN").or_else(|| Some(saved_token()?.trim().to_owned()));
        let stall_seconds = text("HF_HUB_DOWNLOAD_TIMEOUT").and_then(|seconds| seconds.parse::<u32>().ok());

        let usual_stores = || {
            let own = user_home.iter().map(|home| home.join(".ollama").join("models"));
            own.chain(OLLAMA_SERVICE_STORES.map(PathBuf::from)).collect()
        };

        let defaults = Self::new(cache.ok_or(Error::NoHome)?);
        Ok(Self {
            endpoint: text("HF_ENDPOINT").unwrap_or(defaults.endpoint),
            token: token.filter(|token| !token.is_empty()),
            offline: text("HF_HUB_OFFLINE")
                .is_some_and(|on| matches!(&*on.to_lowercase(), "1" | "on" | "yes" | "true")),
            use_proxy: true,
            stall_timeout: match stall_seconds {
                Some(seconds @ 1..) => Duration::from_secs(seconds.into()),
                _ => defaults.stall_timeout,
            },
            cache: defaults.cache,
            library: text("INGLE_OLLAMA_LIBRARY").unwrap_or(defaults.library),
            library_cache: path("HF_ASSETS_CACHE")
                .or_else(|| in_home("assets"))
                .map_or(defaults.library_cache, library_cache),
            ollama_stores: path("OLLAMA_MODELS").map_or_else(usual_stores, |store| vec![store]),
            lm_studio_folders: user_home.as_deref().map(lm_studio_folders).unwrap_or_default(),
        })
    }
}

/// ingle's part of the folder that `huggingface_hub` sets aside for other libraries' files.
fn library_cache(assets: PathBuf) -> PathBuf {
    assets.join("ingle").join("ollama")
}

/// For each place where LM Studio may have its home, the folder that its settings name, or else the default.
fn lm_studio_folders(user_home: &Path) -> Vec<PathBuf> {
    let homes = match fs::read_to_string(user_home.join(".lmstudio-home-pointer")) {
        Ok(pointer) => vec![pointer.trim().into()],
        Err(_) => vec![user_home.join(".lmstudio"), user_home.join(".cache").join("lm-studio")],
    };
    let chosen = |home: &Path| {
        let settings: serde_json::Value = serde_json::from_slice(&fs::read(home.join("settings.json")).ok()?).ok()?;
        settings["downloadsFolder"].as_str().map(PathBuf::from)
    };
    homes.iter().map(|home| chosen(home).unwrap_or_else(|| home.join("models"))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn settings(user_home: &Path, variables: &[(&str, &str)]) -> Settings {
        let lookup = |name: &str| variables.iter().find(|(key, _)| *key == name).map(|(_, value)| value.into());
        Settings::from_variables(lookup, Some(user_home.to_owned())).unwrap()
    }

    #[test]
    fn the_most_specific_variable_places_the_cache() {
        let home = tempfile::tempdir().unwrap();
        let all = [("HF_HUB_CACHE", "~/a"), ("HF_HOME", "~/b"), ("XDG_CACHE_HOME", "~/c"), ("HF_HOME", "")];
        for (skip, expected) in ["a", "b/hub", "c/huggingface/hub", ".cache/huggingface/hub"].iter().enumerate() {
            assert_eq!(settings(home.path(), &all[skip..]).cache, home.path().join(expected));
        }
        assert!(matches!(Settings::from_variables(|_| None, None), Err(Error::NoHome)));
    }

    #[test]
    fn the_token_comes_from_the_variable_or_else_the_file() {
        let home = tempfile::tempdir().unwrap();
        fs::write(home.path().join("token"), "saved\n").unwrap();
        let all = [("HF_TOKEN", "given"), ("HF_HOME", "~")];
        for (skip, expected) in [Some("given"), Some("saved"), None].into_iter().enumerate() {
            assert_eq!(settings(home.path(), &all[skip..]).token.as_deref(), expected);
        }
    }

    #[test]
    fn other_programs_stores_are_where_those_programs_are_told() {
        let home = tempfile::tempdir().unwrap();
        let home = home.path();
        assert_eq!(settings(home, &[]).ollama_stores[0], home.join(".ollama/models"));
        assert_eq!(settings(home, &[("OLLAMA_MODELS", "~/disk")]).ollama_stores, [home.join("disk")]);
        assert_eq!(settings(home, &[]).lm_studio_folders[0], home.join(".lmstudio/models"));
        fs::write(home.join(".lmstudio-home-pointer"), format!("{}\n", home.display())).unwrap();
        fs::write(home.join("settings.json"), r#"{"downloadsFolder": "/disk/models"}"#).unwrap();
        assert_eq!(settings(home, &[]).lm_studio_folders, [Path::new("/disk/models")]);
    }

    #[test]
    fn offline_needs_a_true_value() {
        let home = tempfile::tempdir().unwrap();
        for (value, expected) in [("1", true), ("True", true), ("0", false), ("", false)] {
            assert_eq!(settings(home.path(), &[("HF_HUB_OFFLINE", value)]).offline, expected);
        }
    }
}
