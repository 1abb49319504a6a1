"""Rules for the phone's GPU, the microcontroller and the browser."""
