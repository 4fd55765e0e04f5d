"""From local files, buckets and downloads to text."""
