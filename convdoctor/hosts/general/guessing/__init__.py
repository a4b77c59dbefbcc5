"""The code that the hosts `request` and `table` share for reading and repairing a layout that they guessed."""
