"""AutoClassifier, the model registry, the knowledge base and the recommender."""
