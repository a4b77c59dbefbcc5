"""LangChain's messages, which several hosts store."""
