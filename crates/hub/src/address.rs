//! Reads the address of a page or a file on the hub, as people copy it from a browser, as a model's name.

use percent_encoding::percent_decode_str;

use crate::{Error, variant};

const HOSTS: [&str; 3] = ["huggingface.co", "www.huggingface.co", "hf.co"];

/// What follows the host, if `text` is an address on the hub.
pub(crate) fn path_of(text: &str) -> Option<&str> {
    let (scheme, rest) = text.split_once("://").unwrap_or(("https", text));
    if scheme == "hf" {
        return Some(rest);
    }
    let (host, path) = rest.split_once('/')?;
    let is_hub = matches!(scheme, "http" | "https") && HOSTS.iter().any(|known| known.eq_ignore_ascii_case(host));
    if is_hub { Some(path) } else { None }
}

/// `owner/name[:TYPE]` for an address. Any other text is returned as it is.
pub(crate) fn to_name(text: &str) -> Result<String, Error> {
    let Some(path) = path_of(text) else { return Ok(text.to_owned()) };
    let path = path.split('#').next().unwrap_or_default();
    let (path, query) = path.split_once('?').unwrap_or((path, ""));
    let parts = Vec::from_iter(path.split('/').filter(|part| !part.is_empty()));
    let not_a_model = || Error::NotModelAddress(text.to_owned());
    let [owner, name, page @ ..] = &parts[..] else { return Err(not_a_model()) };
    if ["datasets", "spaces", "collections", "papers", "blog", "docs"].contains(owner) {
        return Err(not_a_model());
    }

    let shown = query.split('&').find_map(|field| field.strip_prefix("show_file_info="));
    let file = match page {
        ["blob" | "resolve" | "raw" | "tree", revision, ..] if *revision != "main" => {
            return Err(Error::OtherRevision { address: text.to_owned(), revision: revision.to_string() });
        }
        ["blob" | "resolve" | "raw" | "tree", _, file @ ..] if shown.is_none() => file.join("/"),
        _ => shown.map_or_else(|| page.join("/"), str::to_owned),
    };
    Ok(match variant::label_of(&percent_decode_str(&file).decode_utf8_lossy()) {
        Some(label) => format!("{owner}/{name}:{label}"),
        None => format!("{owner}/{name}"),
    })
}

#[cfg(test)]
mod tests {
    use crate::Name;

    #[test]
    fn an_address_names_its_repo_and_its_file() {
        for (address, name) in [
            ("https://huggingface.co/o/m", "o/m"),
            ("huggingface.co/o/m/", "o/m"),
            ("hf.co/o/m:Q4_K_M", "o/m:Q4_K_M"),
            ("hf.co/o/m:latest", "o/m"),
            ("hf://o/m/m-Q8_0.gguf", "o/m:m-Q8_0"),
            ("https://huggingface.co/o/m#usage", "o/m"),
            ("https://huggingface.co/o/m/discussions/3", "o/m"),
            ("https://huggingface.co/o/m/tree/main", "o/m"),
            ("https://huggingface.co/o/m/tree/main/UD-Q4_K_XL", "o/m:UD-Q4_K_XL"),
            ("https://huggingface.co/o/m/blob/main/model.safetensors", "o/m"),
            ("https://huggingface.co/o/m/resolve/main/my%20m.Q6_K.gguf?download=true", "o/m:my-m.Q6_K"),
            ("https://huggingface.co/o/m/blob/main/Q8_0/m-00002-of-00003.gguf", "o/m:Q8_0-m"),
            ("https://huggingface.co/o/m?show_file_info=Q8_0%2Fm.gguf&local-app=ollama", "o/m:Q8_0-m"),
        ] {
            assert_eq!(address.parse::<Name>().unwrap().to_string(), name, "{address}");
        }
    }

    #[test]
    fn an_address_of_something_else_says_so() {
        for (address, words) in [
            ("https://huggingface.co/o", "not the address of a model"),
            ("https://huggingface.co/datasets/o/m", "not the address of a model"),
            ("https://huggingface.co/o/m/tree/v2", "revision v2"),
            ("https://huggingface.co/../m", "not a model name"),
            ("https://huggingface.co.example/o/m", "not a model name"),
        ] {
            let message = address.parse::<Name>().unwrap_err().to_string();
            assert!(message.contains(words), "{message}");
        }
    }
}
