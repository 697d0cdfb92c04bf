// Package opstest holds only tests: those of what deploy, restart, scale and wait must all keep to.
package opstest
