"""TensorFlow.js models: a JSON file, and the shards that hold its weights."""
