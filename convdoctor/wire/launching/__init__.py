"""Starting a command behind the healing proxy: which agent it is, where it sends, and how it is pointed."""
