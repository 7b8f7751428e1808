"""One module a suite, each with `run(data)`, which writes its tables into the docs."""
