"""The window's frame: its menus, toolbar, dialogs and docks, which hold the views."""
