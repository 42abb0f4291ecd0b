package session

const LinePlaces = linePlaces
