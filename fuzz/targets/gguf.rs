//! The GGUF reader never panics, and what it accepts is written and read back the same.

#![no_main]

use ingle_gguf::{Gguf, Writer};

fn written(model: &Gguf) -> Vec<u8> {
    let infos: Vec<_> = model.tensors.iter().map(|tensor| tensor.info.clone()).collect();
    let mut writer = Writer::new(Vec::new(), &model.metadata, &infos).unwrap();
    model.tensors.iter().for_each(|tensor| writer.write(&tensor.data).unwrap());
    writer.finish().unwrap()
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    match Gguf::parse(bytes.to_vec().into()) {
        // A vast alignment is valid, and would only fill the memory with padding.
        Ok(model) if model.metadata.require::<u32>("general.alignment").is_ok_and(|bytes| bytes > 4096) => {}
        Ok(model) => {
            let once = written(&model);
            assert!(once == written(&Gguf::parse(once.clone().into()).unwrap()));
        }
        Err(error) => assert!(!error.to_string().is_empty()),
    }
});
