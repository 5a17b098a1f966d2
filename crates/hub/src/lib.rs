//! Model names, downloads and the cache.
