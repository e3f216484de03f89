"""LLVM itself, and the native code that every compiled function shares."""
