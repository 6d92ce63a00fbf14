"""What the containers share: errors, labels, numbers, features and constraints."""
