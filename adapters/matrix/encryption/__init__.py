"""End-to-end encryption. vodozemac does Olm and Megolm, and this package keeps and exchanges their keys."""
