"""Protobuf to and from the IR, weights by reference, and safe writes."""
