package compat

// deliberateFromKafka4 holds every difference that kafka4Scripts may find.
var deliberateFromKafka4 = []departure{
	because("| ApiVersions v3 lists the supported features |",
		differs("ApiVersions", ".SupportedFeatures[*]").in(3).onlyKlamm()),
}
