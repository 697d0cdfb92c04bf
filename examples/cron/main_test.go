package main

func Example() {
	main()
	// Output:
	// scheduled shop/prod/report for "30 2 * * *", GMT
	// ran it now: FINISHED
	// descheduled
}
