"""The hosts for files and tables of programs that convdoctor does not know. They work out the layout."""
