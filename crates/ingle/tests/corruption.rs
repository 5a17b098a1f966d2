//! Corrupts each setting of a model in turn. The model is then refused or runs, within a modest amount of memory.
//!
//! This is a program of its own because it replaces the allocator.

use std::{
    alloc::{GlobalAlloc, Layout, System},
    fs::File,
    path::Path,
    sync::atomic::{AtomicUsize, Ordering},
};

use ingle::{Ending, Event, LoadOptions, Model, ReplyOptions};
use ingle_gguf::{Gguf, Metadata, Value, Writer};
use ingle_testkit::{Format, Tiny};
use serde_json::json;

/// Less than a byte for each unit of the largest size that a setting may have.
const MAX_ALLOCATION: usize = 8 << 20;

static LARGEST: AtomicUsize = AtomicUsize::new(0);

struct Watched;

// SAFETY: every call goes to the system's allocator unchanged.
unsafe impl GlobalAlloc for Watched {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        LARGEST.fetch_max(layout.size(), Ordering::Relaxed);
        // SAFETY: the caller has made the same promises.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the caller has made the same promises.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Watched = Watched;

fn answer(path: &Path) -> Result<Option<Event>, ingle::Error> {
    let mut loading = LoadOptions::default();
    let mut replying = ReplyOptions::default();
    loading.threads = Some(1);
    replying.max_tokens = Some(2);
    replying.sampling.seed = Some(0);
    Model::load_with(path, &loading)?.chat().send("Hi", &replying)?.last().transpose()
}

fn assert_survives(path: &Path, corruption: &str) {
    println!("{corruption}");
    // A panic on the model's own thread shows as a cancelled reply.
    assert_ne!(answer(path).ok().flatten(), Some(Event::End(Ending::Cancelled)), "{corruption}");
    let largest = LARGEST.load(Ordering::Relaxed);
    assert!(largest <= MAX_ALLOCATION, "{corruption} made an allocation of {largest} bytes");
}

/// A model with as many settings as one can have.
fn model() -> Tiny {
    let mut model = Tiny::experts(32);
    model.config["rope_scaling"] = json!({
        "rope_type": "yarn", "factor": 4, "original_max_position_embeddings": 128,
        "beta_fast": 16, "beta_slow": 2, "attention_factor": 1.5,
    });
    for key in ["sliding_window", "head_dim", "bos_token_id", "eos_token_id"] {
        model.config[key] = 8.into();
    }
    model
}

#[test]
fn no_value_in_config_json_causes_a_panic_or_a_wild_allocation() {
    let model = model();
    let scratch = tempfile::tempdir().unwrap();
    let folder = model.write_folder(scratch.path());
    assert_eq!(answer(&folder).unwrap(), Some(Event::End(Ending::MaxTokens)));
    let values = json!([0, 1, 3, -1, 0.5, 1 << 24, u32::MAX, u64::MAX, 1e300, "text", true, [1], {}, null]);
    for section in ["", "/rope_scaling"] {
        for key in model.config.pointer(section).unwrap().as_object().unwrap().keys() {
            for value in values.as_array().unwrap().iter().map(Some).chain([None]) {
                let mut config = model.config.clone();
                let settings = config.pointer_mut(section).unwrap().as_object_mut().unwrap();
                settings.remove(key);
                settings.extend(value.map(|value| (key.clone(), value.clone())));
                std::fs::write(folder.join("config.json"), config.to_string()).unwrap();
                assert_survives(&folder, &format!("{key} = {value:?}"));
            }
        }
    }
}

#[test]
fn no_value_in_gguf_metadata_causes_a_panic_or_a_wild_allocation() {
    let scratch = tempfile::tempdir().unwrap();
    let sound = Gguf::open(model().write_gguf(scratch.path().join("sound.gguf"), Format::Q8_0)).unwrap();
    let write = |metadata: &Metadata| {
        let path = scratch.path().join("corrupt.gguf");
        let infos: Vec<_> = sound.tensors.iter().map(|tensor| tensor.info.clone()).collect();
        let mut writer = Writer::new(File::create(&path).unwrap(), metadata, &infos).unwrap();
        sound.tensors.iter().for_each(|tensor| writer.write(&tensor.data).unwrap());
        writer.finish().map(|_| path).unwrap()
    };
    assert_eq!(answer(&write(&sound.metadata)).unwrap(), Some(Event::End(Ending::MaxTokens)));
    let mut values: Vec<Value> = [0, 1, 2, 3, 1 << 24, u32::MAX].map(Value::U32).into();
    values.extend([u64::MAX.into(), Value::I32(-1), f32::NAN.into(), f32::MAX.into(), 1e-40_f32.into(), true.into()]);
    values.extend(["".into(), Vec::<String>::new().into(), vec!["a"].into(), vec![i32::MAX].into()]);
    for (key, _) in sound.metadata.iter() {
        for value in values.iter().map(Some).chain([None]) {
            let mut metadata = sound.metadata.clone();
            match value {
                Some(value) => metadata.set(key, value.clone()),
                None => _ = metadata.remove(key),
            }
            assert_survives(&write(&metadata), &format!("{key} = {value:?}"));
        }
    }
}
