package settings

// A Key names a setting that the broker acts on. Its type says which getters take it.
type Key interface{ Name() string }

// key is what section.add returns. Each kind of Key wraps it.
type key struct{ name string }

// Name returns the name that users write.
func (k key) Name() string { return k.name }

type (
	// Flag is a true-or-false setting.
	Flag struct{ key }
	// Text is a string or a password.
	Text struct{ key }
	// List is a comma-separated list.
	List struct{ key }
	// Real is a setting of Kafka's type double.
	Real struct{ key }
	// Number is a count or a size.
	Number struct{ key }
	// Span is a length of time, in the unit that its name ends in.
	Span struct{ key }
)

// Whole is a Number, or a Span in its own unit.
type Whole interface {
	Key
	whole()
}

func (Number) whole() {}
func (Span) whole()   {}
