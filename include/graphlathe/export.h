#pragma once

/// Marks what the shared library offers to programs.
#define LATHE_API __attribute__((visibility("default")))
