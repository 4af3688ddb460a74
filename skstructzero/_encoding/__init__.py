"""The input layer: converts a user's table to encoded, validated records."""
