//! Shows each value that a model computes on its way through a prompt.

use std::path::Path;

use crate::{Error, LoadOptions, devices, loader::open_subject, locate::locate_text};

/// The result of one operation.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Node<'a> {
    /// The node's name, such as `blk.0.attn_q`. A layer may have several nodes of one name.
    pub name: &'a str,
    /// The result's rows, then its columns. There is a row for each token, and after the last attention only for the
    /// last token.
    pub shape: [usize; 2],
    /// The result's elements, row after row.
    pub values: &'a [f32],
}

/// Runs `prompt` through anything that [`locate`](crate::locate) takes, one operation at a time, and calls `watch` with
/// each node whose name matches the regular expression `filter`. An empty filter matches all. The last node is the
/// logits.
///
/// Of `options`, only the threads, the devices and the overrides count.
///
/// ```
/// # let _files = ingle_testkit::example_files(&["chat.gguf"]);
/// let mut shapes = Vec::new();
/// ingle::trace("chat.gguf", &Default::default(), "Hello", r"^blk\.0\.attn_q$", |node| shapes.push(node.shape))?;
/// assert_eq!(shapes, [[5, 64]]);
/// # Ok::<(), ingle::Error>(())
/// ```
pub fn trace(
    name: impl AsRef<Path>,
    options: &LoadOptions,
    prompt: &str,
    filter: &str,
    mut watch: impl FnMut(Node),
) -> Result<(), Error> {
    let filter = filter.parse().map_err(Error::new)?;
    let devices = devices::open(options)?;
    let subject = open_subject(&locate_text(name.as_ref(), &|_| {})?, options, &[], None)?;
    let watch = |name: &str, shape, values: &[f32]| watch(Node { name, shape, values });
    ingle_workshop::trace::trace(&subject, &devices, prompt, &filter, watch).map_err(Error::new)
}
