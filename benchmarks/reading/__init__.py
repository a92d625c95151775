"""Random true returns, the files that publishers would write of them, and their verification."""
