"""Seeded random ONNX graphs. They are made of motifs: what rules and passes look for, and things that are almost that.

A motif takes the graph and one of its values, and gives a new value.
"""
