//! The header is what cbindgen makes of the source. `INGLE_WRITE_HEADER=1 cargo test -p ingle-c` brings it up to date.

use std::{env, fs, path::Path};

use cbindgen::{Builder, Config};

#[test]
fn the_header_is_current() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let builder = Builder::new().with_config(Config::from_file(root.join("cbindgen.toml")).unwrap());
    let header = root.join("include/ingle.h");
    let mut generated = Vec::new();
    builder.with_src(root.join("src/lib.rs")).generate().unwrap().write(&mut generated);
    if env::var_os("INGLE_WRITE_HEADER").is_some() {
        fs::write(&header, &generated).unwrap();
    }
    assert!(fs::read(header).unwrap() == generated, "Run `INGLE_WRITE_HEADER=1 cargo test -p ingle-c`.");
}
