"""Checks a plan, binds its inputs, fuses its steps and runs them within a budget."""
