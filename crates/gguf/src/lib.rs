//! The GGUF container: mapped reading, writing and shards.
