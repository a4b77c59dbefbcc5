"""LangGraph's checkpoint tables, for LangGraph itself and for the programs that are built on it."""
