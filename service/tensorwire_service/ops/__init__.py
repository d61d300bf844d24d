"""The ops. Every file here whose name has no leading underscore declares one, or a family."""
