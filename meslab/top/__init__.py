"""What `meslab top` shows: who holds each GPU, and what waits."""
