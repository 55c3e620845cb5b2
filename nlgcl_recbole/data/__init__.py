"""The catalogue, downloads, the table reader and our RecBole `Dataset`."""
