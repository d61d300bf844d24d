"""What the SDK and the service share: values, dtypes, errors and formats."""
