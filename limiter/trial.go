package limiter

// A Trial is a spell without a pace. Some APIs throttle now and then whatever the pace, and slowing
// down for that would never end. A trial lasts while the API gives more than a limit would, which
// under a real limit is for a few walls. Its value is how many walls it could outlast with nothing given.
type Trial float64

const (
	newTrial     Trial = 2
	longestTrial Trial = 6
)

func (t Trial) on() bool { return t > 0 }

// after returns what is left of the trial after a wall, given the pace that failed before it began.
// Had that pace met a limit, the API would have regained about as much as it allows while a wall lasts.
func (t Trial) after(f *finding, failed float64) Trial {
	const margin, least, mostGained = 2, 2, 2
	if f.crowded {
		return 0
	}
	expected := max(least, margin*failed*f.lasted.Seconds())
	return max(0, min(longestTrial, t+Trial(min(float64(f.given)/expected-1, mostGained))))
}
