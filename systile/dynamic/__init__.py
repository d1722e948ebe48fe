"""What every dynamic program needs: a ladder, a cache of buckets, and the padded call."""
