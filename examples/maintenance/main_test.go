package main

func Example() {
	main()
	// Output:
	// the host is drained
	// 3 instances are running on other hosts
	// the host is back in mode NONE
}
