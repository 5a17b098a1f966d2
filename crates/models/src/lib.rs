//! Model architectures: weights and configuration in, graph out.
