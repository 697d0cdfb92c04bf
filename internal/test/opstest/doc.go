// Package opstest holds only tests: those of what every operation must keep to, alone and beside the others.
package opstest
