package testbed

import "time"

// NextMidnight returns the end of today in a zone.
func NextMidnight(zone *time.Location) time.Time {
	year, month, day := time.Now().In(zone).Date()
	return time.Date(year, month, day+1, 0, 0, 0, 0, zone)
}

// AvoidMidnight waits for the next day if less than margin is left of this one,
// so that no quota resets in the middle of a test.
func AvoidMidnight(zone *time.Location, margin time.Duration) {
	if left := time.Until(NextMidnight(zone)); left < margin {
		time.Sleep(left + time.Second)
	}
}

// AvoidMinuteEnd does the same for the calendar minute that auth counts in.
func AvoidMinuteEnd(margin time.Duration) {
	if left := time.Until(time.Now().Truncate(time.Minute).Add(time.Minute)); left < margin {
		time.Sleep(left + 100*time.Millisecond)
	}
}
