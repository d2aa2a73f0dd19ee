"""Turns a model's convolutions and inner products into int8, in ncnn's static scheme."""
