"""Marathon's apps, groups and pods: reading, checking, deploying and watching them."""
