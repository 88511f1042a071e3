fusion: {module: selective}
vision: {encoder: google/vit-base-patch16-224}
