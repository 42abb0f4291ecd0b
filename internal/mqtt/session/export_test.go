package session

const LinePlaces = singlePlaces
