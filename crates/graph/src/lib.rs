//! Ops, fusion, the memory plan, the back-end trait and a reference interpreter.
