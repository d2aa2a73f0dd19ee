"""The Compare view: options side by side, and which of them to ship."""
