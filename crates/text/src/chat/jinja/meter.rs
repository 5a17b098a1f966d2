//! Measures a rendering's memory and time.
//!
//! MiniJinja's fuel counts every byte that was ever made, so it cannot tell a template that keeps a gigabyte from one
//! that extends a prompt a thousand times. Nor does it see that a short list may hold one list many times over.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use minijinja::{Error, ErrorKind, State, Value, value::ValueKind};

/// The most text from one rendering, or from one `tojson`.
pub const MAX_OUTPUT_BYTES: usize = 64 << 20;

/// The global that has the [size](input_size) of a rendering's variables. No template can spell its name.
pub const INPUT_SIZE: &str = "input size";

/// What a value counts as, besides its text or its items.
pub const VALUE_BYTES: usize = 32;
/// Values are printed, compared and dropped by recursion.
const MAX_DEPTH: usize = 256;
/// Smaller strings and lists are not counted among those that are alive.
const TRACKED_BYTES: usize = 1024;
/// A longer time between two ticks counts as this, since the process may have been stopped.
const LONGEST_TICK: Duration = Duration::from_millis(100);

/// The size of a rendering's variables. Its limits grow with that, so that long conversations meet none.
pub fn input_size(value: &serde_json::Value) -> usize {
    VALUE_BYTES
        + match value {
            serde_json::Value::String(text) => text.len(),
            serde_json::Value::Array(items) => items.iter().map(input_size).sum(),
            serde_json::Value::Object(entries) => {
                entries.iter().map(|(key, item)| VALUE_BYTES + key.len() + input_size(item)).sum()
            }
            _ => 0,
        }
}

/// The most instructions in a rendering. A message takes about a hundred, and 64 bytes of data count as one.
pub fn max_steps(input_size: usize) -> u64 {
    (2_000_000 + 256 * input_size as u64).min(30_000_000)
}

pub fn failure(message: impl ToString) -> Error {
    Error::new(ErrorKind::InvalidOperation, message.to_string())
}

pub fn too_long() -> String {
    format!("it wrote more than the limit of {} MiB", MAX_OUTPUT_BYTES >> 20)
}

/// One rendering's use of memory and time.
pub struct Meter {
    /// Bounds each of: a value written out, all that are alive, all namespaces' attributes, and all that is printed.
    max_bytes: usize,
    max_time: Duration,
    time: Duration,
    last_tick: Instant,
    printed_bytes: usize,
    /// The large strings and lists by their addresses, some of which may be in use no more.
    tracked: HashMap<usize, Tracked>,
    tracked_bytes: usize,
    /// The largest value that each attribute of a namespace has had.
    attributes: HashMap<String, usize>,
    attribute_bytes: usize,
}

enum Tracked {
    Text(Arc<str>),
    List(Arc<Vec<Value>>),
}

impl Tracked {
    fn of(value: &Value) -> Option<Self> {
        match value.as_str() {
            Some(text) if text.len() < TRACKED_BYTES => None,
            Some(_) => value.to_str().map(Self::Text),
            None => value.downcast_object().map(Self::List).filter(|list| list.bytes() >= TRACKED_BYTES),
        }
    }

    fn address(&self) -> usize {
        match self {
            Self::Text(text) => text.as_ptr().addr(),
            Self::List(list) => list.as_ptr().addr(),
        }
    }

    fn bytes(&self) -> usize {
        match self {
            Self::Text(text) => text.len(),
            Self::List(list) => list.len() * VALUE_BYTES,
        }
    }

    fn is_alive(&self) -> bool {
        match self {
            Self::Text(text) => Arc::strong_count(text) > 1,
            Self::List(list) => Arc::strong_count(list) > 1,
        }
    }
}

impl Meter {
    /// The meter of the rendering that has this `state`.
    pub fn of<'a>(state: &'a mut State) -> &'a mut Self {
        if state.get_extension::<Self>().is_none() {
            let input_size = state.lookup(INPUT_SIZE).and_then(|size| size.as_usize());
            return state.get_or_insert_extension(Self::new(input_size.unwrap_or(0)));
        }
        state.get_extension_mut().expect("it is there")
    }

    fn new(input_size: usize) -> Self {
        let max_time = Duration::from_secs(1) + Duration::from_micros(100 * input_size as u64);
        Self {
            max_bytes: input_size.saturating_mul(16).saturating_add(8 << 20).min(128 << 20),
            max_time: max_time.min(Duration::from_secs(20)),
            time: Duration::ZERO,
            last_tick: Instant::now(),
            printed_bytes: 0,
            tracked: HashMap::new(),
            tracked_bytes: 0,
            attributes: HashMap::new(),
            attribute_bytes: 0,
        }
    }

    /// Counts the time since the last tick. Some instructions take little fuel for much work, as in comparing strings.
    pub fn tick(&mut self) -> Result<(), Error> {
        let before = std::mem::replace(&mut self.last_tick, Instant::now());
        self.time += (self.last_tick - before).min(LONGEST_TICK);
        if self.time > self.max_time {
            return Err(failure(format!("it ran past the limit of {} s", self.max_time.as_secs())));
        }
        Ok(())
    }

    /// Checks that something of this size is within the limit.
    pub fn check(&self, bytes: usize) -> Result<(), Error> {
        if bytes > self.max_bytes {
            return Err(failure(format!("it made more than the limit of {} MiB of data", self.max_bytes >> 20)));
        }
        Ok(())
    }

    /// Counts a new value among those that are alive, but not its items.
    pub fn track(&mut self, value: &Value) -> Result<(), Error> {
        let Some(tracked) = Tracked::of(value) else { return Ok(()) };
        let bytes = tracked.bytes();
        self.check(bytes)?;
        if self.tracked.insert(tracked.address(), tracked).is_none() {
            self.tracked_bytes += bytes;
        }
        // Waiting for twice the limit leaves many new values between two sweeps.
        if self.tracked_bytes > 2 * self.max_bytes {
            // Letting go of a list may leave its items unused.
            while self.tracked.extract_if(|_, tracked| !tracked.is_alive()).count() > 0 {}
            self.tracked_bytes = self.tracked.values().map(Tracked::bytes).sum();
            self.check(self.tracked_bytes)?;
        }
        Ok(())
    }

    /// Checks and tracks a new value with all that it holds, and gives its size when written out.
    pub fn measure(&mut self, value: &Value) -> Result<usize, Error> {
        let mut bytes = 0;
        self.add_size(value, 0, &mut bytes)?;
        Ok(bytes)
    }

    /// Counts a value that is printed, whether into the prompt, a macro's result or a block's.
    pub fn print(&mut self, bytes: usize) -> Result<(), Error> {
        self.printed_bytes += bytes;
        self.check(self.printed_bytes)
    }

    /// Counts a value that becomes the attribute `name` of a namespace.
    pub fn assign(&mut self, name: &str, value: &Value) -> Result<(), Error> {
        let mut bytes = 0;
        self.add_size(value, 1, &mut bytes)?;
        if bytes >= TRACKED_BYTES {
            let largest = self.attributes.entry(name.into()).or_default();
            self.attribute_bytes += bytes.saturating_sub(*largest);
            *largest = bytes.max(*largest);
        }
        self.check(self.attribute_bytes)
    }

    fn add_size(&mut self, value: &Value, depth: usize, bytes: &mut usize) -> Result<(), Error> {
        *bytes += VALUE_BYTES + value.as_str().map_or(0, str::len);
        self.check(*bytes)?;
        self.track(value)?;
        let Some(object) = value.as_object() else { return Ok(()) };
        if depth > MAX_DEPTH {
            return Err(failure(format!("it nested values deeper than the limit of {MAX_DEPTH}")));
        } else if depth > 0 && object.type_name().ends_with("::Namespace") {
            // Only a namespace can change once it has been measured, or come to hold itself.
            return Err(failure("it put a namespace inside another value"));
        }
        if value.kind() == ValueKind::Map {
            for (key, item) in object.try_iter_pairs().into_iter().flatten() {
                self.add_size(&key, depth + 1, bytes)?;
                self.add_size(&item, depth + 1, bytes)?;
            }
        } else {
            for item in object.try_iter().into_iter().flatten() {
                self.add_size(&item, depth + 1, bytes)?;
            }
        }
        Ok(())
    }
}
