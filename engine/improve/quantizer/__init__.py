"""Turns a model's layers into int8, in ncnn's schemes."""
