"""Drop-in modules for onnxsim, onnxslim and tf2onnx: the same calls, done by graphlathe.

An argument that cannot be honoured raises `graphlathe.UsageError`; none is ignored.
"""
