"""What the planner and the engines share: tensors, layouts, primitives and the backend's interface."""
