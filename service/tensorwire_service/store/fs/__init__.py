"""The file system: syncs, renames, locks and mappings, and what their failures mean."""
