"""The screen of a diff, and the form that starts one."""
