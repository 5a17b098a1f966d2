//! Prefixes on disk: what a restart finds, what it must not, and who may read them.

use std::{
    fs,
    path::{Path, PathBuf},
};

use ingle::{CacheType, ErrorKind, Event, LoadOptions, Model, ReplyOptions};
use ingle_testkit::{Fixture, Format, Tiny};
use tempfile::TempDir;

use crate::greedy;

/// A model's file, and a folder for its prefixes.
struct Setup {
    folder: TempDir,
    model: PathBuf,
}

impl Setup {
    fn new(tiny: &Tiny) -> Self {
        let folder = tempfile::tempdir().unwrap();
        Self { model: tiny.write_gguf(folder.path().join("tiny.gguf"), Format::Q8_0), folder }
    }

    fn load(&self, change: impl FnOnce(&mut LoadOptions)) -> Result<Model, ingle::Error> {
        let mut options = LoadOptions::default();
        options.context = Some(4096);
        options.threads = Some(1);
        options.prefix_cache_dir = Some(self.folder.path().join("cache"));
        change(&mut options);
        Model::load_with(&self.model, &options)
    }

    /// Loads the model, continues `prompt` and unloads it. The reply must be that of a run without a disk.
    fn reused(&self, prompt: &[u32], load: impl Fn(&mut LoadOptions), reply: impl Fn(&mut ReplyOptions)) -> usize {
        let mut options = greedy(5);
        options.logprobs = Some(0);
        options.ignore_eos = true;
        reply(&mut options);
        let run = |model: Model| {
            let mut reply = model.complete_tokens(prompt, &options).unwrap();
            let events =
                Vec::from_iter(reply.by_ref().map(Result::unwrap).filter(|event| matches!(event, Event::Token(_))));
            (events, reply.usage().reused_tokens)
        };
        let without_disk = self.load(|options| {
            load(options);
            options.prefix_cache_dir = None;
        });
        let (events, reused) = run(self.load(&load).unwrap());
        assert!(events.len() == 5 && events == run(without_disk.unwrap()).0);
        reused
    }

    fn plainly_reused(&self, prompt: &[u32]) -> usize {
        self.reused(prompt, |_| {}, |_| {})
    }

    fn files(&self) -> Vec<PathBuf> {
        let files = fs::read_dir(self.folder.path().join("cache/ingle-prefixes")).unwrap();
        let mut files = Vec::from_iter(files.map(|file| file.unwrap().path()));
        files.sort();
        files
    }

    fn bytes(&self) -> u64 {
        self.files().iter().map(|file| fs::metadata(file).unwrap().len()).sum()
    }
}

/// A plain, a windowed and a recurrent model.
fn kinds() -> [Tiny; 3] {
    let families = Fixture::families();
    let family = |name: &str| families.iter().find(|fixture| fixture.family.starts_with(name)).unwrap().model.clone();
    [Tiny::dense(64), family("gemma3"), family("qwen3_5")]
}

fn text(seed: usize, length: usize) -> Vec<u32> {
    (0..length).map(|index| 32 + ((index + seed) * (index + 1) % 89) as u32).collect()
}

#[test]
fn a_restart_finds_a_prompt_and_its_follow_up() {
    for (tiny, [again, follow_up]) in kinds().iter().zip([[288, 288], [299, 299], [299, 299]]) {
        let setup = Setup::new(tiny);
        assert_eq!([(); 2].map(|()| setup.plainly_reused(&text(0, 300))), [0, again]);
        assert_eq!(setup.plainly_reused(&[text(0, 300), vec![1; 50]].concat()), follow_up);
    }
}

#[test]
fn prompts_that_start_alike_share_their_files() {
    let setup = Setup::new(&Tiny::dense(64));
    setup.plainly_reused(&text(0, 330));
    assert_eq!(setup.files().len(), 20);
    assert_eq!(setup.plainly_reused(&[text(0, 170), vec![1; 40]].concat()), 160);
    assert_eq!(setup.files().len(), 23);
}

#[test]
fn a_damaged_or_missing_entry_is_a_miss_and_is_written_again() {
    let damages: [fn(&Path); 4] = [
        |file| fs::remove_file(file).unwrap(),
        |file| fs::write(file, []).unwrap(),
        |file| fs::write(file, &fs::read(file).unwrap()[..40]).unwrap(),
        |file| {
            let mut bytes = fs::read(file).unwrap();
            bytes[50] ^= 1;
            fs::write(file, bytes).unwrap();
        },
    ];
    for tiny in kinds() {
        let setup = Setup::new(&tiny);
        let prompt = text(0, 70);
        setup.plainly_reused(&prompt);
        let whole = setup.plainly_reused(&prompt);
        let mut misses = 0;
        for (file, damage) in setup.files().iter().zip(damages.iter().cycle()) {
            damage(file);
            misses += usize::from(setup.plainly_reused(&prompt) < whole);
            assert_eq!(setup.plainly_reused(&prompt), whole);
        }
        assert!(misses >= 4, "{misses}");
    }
}

#[test]
fn an_entry_under_another_ones_name_is_a_miss() {
    let setup = Setup::new(&Tiny::dense(64));
    setup.plainly_reused(&text(0, 40));
    let [first, second] = <[_; 2]>::try_from(setup.files()).unwrap();
    fs::copy(first, second).unwrap();
    assert!(setup.plainly_reused(&text(0, 40)) < 32);
}

#[test]
fn another_model_or_setting_finds_nothing() {
    let setup = Setup::new(&Tiny::dense(128));
    let prompt = text(0, 100);
    setup.plainly_reused(&prompt);
    assert_eq!(setup.reused(&prompt, |options| options.cache_keys = CacheType::Q8_0, |_| {}), 0);
    assert_eq!(setup.reused(&prompt, |options| options.rope.freq_base = Some(77.0), |_| {}), 0);
    assert_eq!(setup.reused(&prompt, |options| options.batch = Some(7), |_| {}), 96);
    Tiny::dense(128).write_gguf(setup.model.clone(), Format::Q4_0);
    assert_eq!(setup.plainly_reused(&prompt), 0);
}

#[test]
fn a_salt_finds_only_its_own_and_a_reply_that_skips_the_cache_leaves_no_file() {
    for tiny in kinds() {
        let setup = Setup::new(&tiny);
        let prompt = text(0, 100);
        let skipping = || setup.reused(&prompt, |_| {}, |options| options.skip_prefix_cache = true);
        assert_eq!((skipping(), setup.files().len()), (0, 0));
        let salted = |salt: &str| setup.reused(&prompt, |_| {}, |options| options.cache_salt = Some(salt.into()));
        assert_eq!([salted("a"), salted("b"), setup.plainly_reused(&prompt), skipping()], [0; 4]);
        assert!(salted("a") >= 96);
    }
}

#[test]
fn the_folder_keeps_to_its_limit_and_loses_the_ends_of_the_oldest_prefixes() {
    let setup = Setup::new(&Tiny::dense(64));
    setup.plainly_reused(&text(0, 330));
    let limit = setup.bytes() * 3 / 2;
    let limited = |seed| setup.reused(&text(seed, 330), |options| options.prefix_cache_size = Some(limit), |_| {});
    assert_eq!([limited(1), limited(1)], [0, 320]);
    assert!((limit * 7 / 8..=limit).contains(&setup.bytes()));
    assert!((100..=160).contains(&limited(0)));
}

#[cfg(unix)]
#[test]
fn only_the_owner_can_read_the_entries() {
    use std::os::unix::fs::PermissionsExt;

    let setup = Setup::new(&Tiny::dense(64));
    let folder = setup.folder.path().join("cache/ingle-prefixes");
    fs::create_dir_all(&folder).unwrap();
    fs::set_permissions(&folder, fs::Permissions::from_mode(0o755)).unwrap();
    setup.plainly_reused(&text(0, 20));
    let mode = |path: &Path| fs::metadata(path).unwrap().permissions().mode() & 0o777;
    assert_eq!([mode(&folder), mode(&setup.files()[0])], [0o700, 0o600]);
}

#[test]
fn a_folder_that_cannot_be_made_is_refused_by_name() {
    let setup = Setup::new(&Tiny::dense(64));
    let error = setup.load(|options| options.prefix_cache_dir = Some(setup.model.clone())).unwrap_err();
    assert!(error.kind() == ErrorKind::Setting && error.to_string().contains("cannot be kept in"), "{error}");
}
